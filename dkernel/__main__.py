from dkernel.cli import program

if __name__ == "__main__":  # The processes of --workers import this module too.
    program()
