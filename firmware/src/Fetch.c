// Reads the kernel, initrd and command line from QEMU's fw_cfg device. Each size is read once, and is bounded.

#include "Boot.h"

#include <Library/BlobVerifierLib.h>
#include <Library/QemuFwCfgLib.h>

#define MAX_FILE_SIZE          SIZE_512MB
#define MAX_COMMAND_LINE_SIZE  SIZE_64KB
// Under SNP each read passes through a shared buffer of its size.
#define CHUNK_SIZE  SIZE_1MB

STATIC BLOB
Fetch (FIRMWARE_CONFIG_ITEM Item, UINTN Size, UINTN Limit)
{
  if (Size > Limit) {
    Refuse ("the kernel, initrd or command line is over its size limit");
  }

  // Linux gets memory of this type back.
  UINT8  *Data;
  if (EFI_ERROR (gBS->AllocatePool (EfiLoaderData, Size, (VOID **)&Data))) {
    Refuse ("the kernel and initrd do not fit in memory");
  }

  QemuFwCfgSelectItem (Item);
  for (UINTN Done = 0; Done < Size; Done += CHUNK_SIZE) {
    QemuFwCfgReadBytes (MIN (Size - Done, CHUNK_SIZE), Data + Done);
  }

  return (BLOB) { Data, Size };
}

STATIC UINT32
ReadSize (FIRMWARE_CONFIG_ITEM Item)
{
  QemuFwCfgSelectItem (Item);
  return QemuFwCfgRead32 ();
}

STATIC BOOLEAN
MatchesHash (CONST CHAR16 *Name, BLOB Blob)
{
  return VerifyBlob (Name, Blob.Data, (UINT32)Blob.Size, EFI_SUCCESS) == EFI_SUCCESS;
}

BLOB
FetchCommandLine (VOID)
{
  UINT32  Size = ReadSize (QemuFwCfgItemCommandLineSize);
  BLOB    Line = Fetch (QemuFwCfgItemCommandLineData, Size, MAX_COMMAND_LINE_SIZE);

  if (!MatchesHash (L"cmdline", Line)) {
    Refuse ("the command line does not match its hash");
  }

  if ((Size == 0) || (((CHAR8 *)Line.Data)[Size - 1] != '\0')) {
    Refuse ("the command line has no end");
  }

  return Line;
}

BLOB
FetchInitrd (VOID)
{
  BLOB  Initrd = Fetch (QemuFwCfgItemInitrdData, ReadSize (QemuFwCfgItemInitrdSize), MAX_FILE_SIZE);

  if (!MatchesHash (L"initrd", Initrd)) {
    Refuse ("the initrd does not match its hash");
  }

  return Initrd;
}

// QEMU also offers the kernel in two parts, with a size for each. Those are never read.
BLOB
FetchKernel (VOID)
{
  FIRMWARE_CONFIG_ITEM  Item;
  UINTN                 Size;

  if (RETURN_ERROR (QemuFwCfgFindFile ("etc/boot/kernel", &Item, &Size))) {
    Refuse ("there is no kernel; give a bzImage to QEMU 10 or later");
  }

  return Fetch (Item, Size, MAX_FILE_SIZE);
}
