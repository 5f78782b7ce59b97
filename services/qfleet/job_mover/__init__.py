"""Takes run and move requests, finds their destination, and drives each move to its verdict."""
