"""One module of cases for each family. Peers are imported only by the cases that need them."""
