OBJECTS_gpu := kernel.o
LIBRARIES_cpu := -lopenblas
LIBRARIES_mkl := -lmkl_rt
LIBRARIES_gpu := -lcudart
CXXFLAGS += -fopenmp -DBACKEND_$(BACKEND) -DBACKEND='"$(BACKEND)"'

install: norms.o $(OBJECTS_$(BACKEND))
	install -D -m 644 norms.hpp $(PREFIX)/include/norms.hpp
	$(CXX) -shared -fopenmp $(LDFLAGS) $^ $(LIBRARIES_$(BACKEND)) -Wl,-soname,libnorms.so -o $(PREFIX)/lib/libnorms.so

kernel.o: kernel.cu
	nvcc -arch=sm_75 -Xcompiler -fPIC -c $< -o $@
