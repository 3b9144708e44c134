import sys

from kestrel_bench import main
from studies.chain import EXPERIMENT

sys.exit(main(EXPERIMENT))
