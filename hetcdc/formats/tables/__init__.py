"""CSV, JSON Lines and Parquet. Importing this package loads no pyarrow."""
