import sys

from kestrel_bench import main
from studies.contract import EXPERIMENT

sys.exit(main(EXPERIMENT))
