"""A few calls on plain blocks of rows. Lanes, panels and LLVM stay behind them."""
