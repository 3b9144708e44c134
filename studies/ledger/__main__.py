import sys

from kestrel_bench import main
from studies.ledger import EXPERIMENT

sys.exit(main(EXPERIMENT))
