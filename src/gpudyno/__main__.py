from gpudyno.cli import main

main()
