// An array from standard input, after its length in bytes, in a buffer of exactly that size.
#pragma once

#include <cstdint>
#include <cstdio>
#include <cstdlib>

struct Array {
  void* data = nullptr;
  int64_t bytes = 0;
  Array() {
    if (fread(&bytes, 8, 1, stdin) != 1) exit(0);
    if (bytes && (posix_memalign(&data, 16, bytes) || !fread(data, bytes, 1, stdin))) abort();
  }
  ~Array() { free(data); }
  template <typename T>
  operator T*() const {
    return static_cast<T*>(data);
  }
  void Print() const { fwrite(data, 1, bytes, stdout); }
};
