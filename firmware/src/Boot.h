#pragma once

#include <PiDxe.h>

#include <Library/BaseMemoryLib.h>
#include <Library/MemoryAllocationLib.h>
#include <Library/UefiBootServicesTableLib.h>

#include "Refuse.h"

// A file from the host, copied into the guest's own memory.
typedef struct {
  VOID     *Data;
  UINTN    Size;
} BLOB;

// Ends with a NUL, and matches its hash.
BLOB
FetchCommandLine (VOID);

// Matches its hash. It is empty if there is none.
BLOB
FetchInitrd (VOID);

// Not yet checked: LoadImage does that.
BLOB
FetchKernel (VOID);

// Refuses any hypervisor but KVM and QEMU's emulator.
VOID
CheckHypervisor (VOID);

// Has Linux leave alone all memory that the firmware uses. Call it before any of the host's bytes are read.
VOID
KeepFirmwareMemory (VOID);

// Refuses unless at least this many vCPUs have run the firmware.
VOID
InstallAcpiTables (UINTN ExpectedVcpus);
