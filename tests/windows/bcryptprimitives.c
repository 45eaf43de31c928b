/* Wine 8 lacks this library of Windows 10's. Without it, tensorstore aborts in place of raising any
 * error, and no module that is written in Rust loads. */
#include <windows.h>
/* This needs windows.h. */
#include <ntsecapi.h>

__declspec(dllexport) BOOL WINAPI ProcessPrng(BYTE *data, SIZE_T size) {
  return RtlGenRandom(data, (ULONG)size);
}
