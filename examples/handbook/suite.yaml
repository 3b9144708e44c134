business: Quillmere Instruments, a maker of weather stations
