from dkernel.cli import main

if __name__ == "__main__":  # The processes of --workers import this module too.
    main()
