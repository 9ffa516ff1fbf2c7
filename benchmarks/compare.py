"""cardiotrack and every peer, on the same echo and MR cases in one run.

pip install ".[benchmark]" && python -m benchmarks.compare
"""

from benchmarks import echo, mr

if __name__ == "__main__":
    echo.main([])
    mr.main()
