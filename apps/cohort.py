"""panel serve apps/*.py --address localhost [--args DATA_FOLDER]"""

import sys

from cardiotrack.ui.server import page

page("cohort", *sys.argv[1:2]).servable()
