business: Larkspur Cycles, a bicycle hire firm
