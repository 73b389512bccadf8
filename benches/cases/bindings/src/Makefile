# Each object of the core is compiled from a copy of `pattern.cpp`, which `caches.py` makes.
OBJECTS := $(patsubst %.cpp,%.o,$(wildcard pattern_*.cpp)) module.o

install: $(OBJECTS)
	$(CXX) -shared $(LDFLAGS) $^ -o $(SP_DIR)/patterns.so

module.o: CPPFLAGS += -I$(PREFIX)/include/python$(PY_VER)
