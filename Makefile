# The C library needs no Python. The other targets make their own environment in $(VENV).
PREFIX ?= /usr/local
BUILD ?= build/c
VENV ?= .venv
PYTHON ?= python3
CFLAGS ?= -O3 -g
OBJCOPY ?= objcopy

VERSION := $(shell sed -n 's/^.define VERSION "\(.*\)"/\1/p' csrc/base.c)
ABI := 0
FLAGS = -std=c11 -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -Wall -Wextra -pthread -fPIC \
	-fvisibility=hidden -Icsrc $(CPPFLAGS) $(CFLAGS)
SOURCES := $(wildcard csrc/*.c)
HEADERS := $(wildcard csrc/*.h)
OBJECTS := $(SOURCES:csrc/%.c=$(BUILD)/%.o)
LIBS := -pthread -ldl

ifeq ($(shell uname),Darwin)
SHARED := libshard.dylib
SONAME := libshard.$(ABI).dylib
SHARED_FLAGS := -dynamiclib -install_name $(PREFIX)/lib/$(SONAME)
LOCALIZE := true
else
SHARED := libshard.so
SONAME := libshard.so.$(ABI)
# Pool threads outlive a dlclose, so the library stays mapped.
SHARED_FLAGS := -shared -Wl,-soname,$(SONAME) -Wl,-z,nodelete
LOCALIZE := $(OBJCOPY) --localize-hidden
endif

.PHONY: all install clean
all: $(BUILD)/$(SHARED) $(BUILD)/libshard.a $(BUILD)/libshard.pc

$(BUILD)/%.o: csrc/%.c $(HEADERS)
	@mkdir -p $(BUILD)
	$(CC) $(FLAGS) -c $< -o $@

$(BUILD)/$(SHARED): $(OBJECTS)
	$(CC) $(SHARED_FLAGS) $(LDFLAGS) $^ $(LIBS) -o $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# One object with its private names made local, so that they cannot clash with a program's.
$(BUILD)/libshard.a: $(OBJECTS)
	$(CC) -r -nostdlib $^ -o $(BUILD)/libshard.combined
	$(LOCALIZE) $(BUILD)/libshard.combined
	mv $(BUILD)/libshard.combined $(BUILD)/libshard.o
	rm -f $@ && $(AR) rcs $@ $(BUILD)/libshard.o

# Always made again, because it depends on PREFIX.
.PHONY: $(BUILD)/libshard.pc
$(BUILD)/libshard.pc:
	@mkdir -p $(BUILD)
	sed 's|@PREFIX@|$(abspath $(PREFIX))|; s|@VERSION@|$(VERSION)|' csrc/libshard.pc.in > $@

install: all
	install -d "$(DESTDIR)$(PREFIX)/include" "$(DESTDIR)$(PREFIX)/lib/pkgconfig"
	install -m 644 csrc/shard.h "$(DESTDIR)$(PREFIX)/include"
	install -m 755 $(BUILD)/$(SONAME) "$(DESTDIR)$(PREFIX)/lib"
	ln -sf $(SONAME) "$(DESTDIR)$(PREFIX)/lib/$(SHARED)"
	install -m 644 $(BUILD)/libshard.a "$(DESTDIR)$(PREFIX)/lib"
	install -m 644 $(BUILD)/libshard.pc "$(DESTDIR)$(PREFIX)/lib/pkgconfig"

clean:
	rm -rf build pyshard/*.so
