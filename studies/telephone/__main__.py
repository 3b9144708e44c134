import sys

from kestrel_bench import main
from studies.telephone import EXPERIMENT

sys.exit(main(EXPERIMENT))
