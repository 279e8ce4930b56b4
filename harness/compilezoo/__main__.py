from compilezoo.cli import main

main()
