from rerankd.cli.main import main

main()
