# Compiles the P4 program into the two files that ship in the package. Needs p4c.

SOURCES = closcast.p4 headers.p4

closcast.json closcast.p4info.txt &: $(SOURCES)
	p4c-bm2-ss -DSOURCE_DIGEST=$$(cat $(SOURCES) | sha256sum | cut -c1-16) \
		--p4runtime-files closcast.p4info.txt -o closcast.json closcast.p4

.DELETE_ON_ERROR:
