from hetcdc.cli import main

main()
