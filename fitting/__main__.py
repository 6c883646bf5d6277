from fitting.cli import main

main()
