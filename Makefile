# make install [PREFIX=DIR] [DESTDIR=DIR] [FEATURES=cuda]
PREFIX ?= /usr/local
CARGO ?= cargo
export PREFIX DESTDIR

.PHONY: all install

all:
	$(CARGO) build --release --locked --workspace --features "$(FEATURES)"

install: all
	capi/install "$${CARGO_TARGET_DIR:-target}/release"
