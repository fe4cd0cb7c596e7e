from ruler.cli import main

main()
