// Under SNP a vCPU that is restarted gets a new saved state, and the host can still run the one that it was launched
// with. That one sits in a halt loop of the firmware's. So its code, stack and tables must never become Linux's memory.

#include "Boot.h"

#include <Library/PcdLib.h>

STATIC EFI_GET_MEMORY_MAP  mGetMemoryMap;

STATIC EFI_STATUS EFIAPI
GetMemoryMapKeepingOurs (UINTN *Size, EFI_MEMORY_DESCRIPTOR *Map, UINTN *Key, UINTN *EntrySize, UINT32 *Version)
{
  EFI_STATUS  Status = mGetMemoryMap (Size, Map, Key, EntrySize, Version);

  for (UINTN Offset = 0; !EFI_ERROR (Status) && (Offset < *Size); Offset += *EntrySize) {
    EFI_MEMORY_DESCRIPTOR  *Entry = (EFI_MEMORY_DESCRIPTOR *)((UINT8 *)Map + Offset);

    if ((Entry->Type == EfiBootServicesCode) || (Entry->Type == EfiBootServicesData)) {
      Entry->Type = EfiReservedMemoryType;
    }
  }

  return Status;
}

VOID
KeepFirmwareMemory (VOID)
{
  // The first page tables and stack count as free by now. A page that cannot be had is the firmware's already.
  for (UINTN Page = FixedPcdGet32 (PcdOvmfSecPageTablesBase); Page < FixedPcdGet32 (PcdOvmfPeiMemFvBase); Page += EFI_PAGE_SIZE) {
    EFI_PHYSICAL_ADDRESS  Address = Page;

    gBS->AllocatePages (AllocateAddress, EfiBootServicesData, 1, &Address);
  }

  mGetMemoryMap     = gBS->GetMemoryMap;
  gBS->GetMemoryMap = GetMemoryMapKeepingOurs;
  gBS->Hdr.CRC32    = 0;
  gBS->Hdr.CRC32    = CalculateCrc32 (gBS, gBS->Hdr.HeaderSize);
}
