# make [FEATURES=cuda]
# make install [PREFIX=DIR] [DESTDIR=DIR]
PREFIX ?= /usr/local
CARGO ?= cargo
export PREFIX DESTDIR CARGO FEATURES

.PHONY: all install

all:
	@capi/build

install: $(filter all,$(MAKECMDGOALS))
	@capi/build --if-stale
	@capi/install "$${CARGO_TARGET_DIR:-target}/release"
