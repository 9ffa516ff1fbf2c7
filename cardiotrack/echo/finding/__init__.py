"""The steps by which ``echo.finder`` finds the ventricle."""
