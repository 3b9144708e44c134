import sys

from kestrel_bench import main
from studies.decide import EXPERIMENT

sys.exit(main(EXPERIMENT))
