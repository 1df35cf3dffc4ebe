"""What a worker does with data: sample, map, encode, decode and reduce. Nothing here touches the network."""
