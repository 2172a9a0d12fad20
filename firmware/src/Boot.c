// Takes the place of edk2's boot manager. It has no boot options, menu or devices: it starts the measured kernel.

#include "Boot.h"

#include <Guid/EventGroup.h>
#include <Guid/LinuxEfiInitrdMedia.h>
#include <Library/PrintLib.h>
#include <Library/UefiLib.h>
#include <Protocol/Bds.h>
#include <Protocol/LoadedImage.h>
#include <Protocol/LoadFile2.h>

#define VCPUS_WORD   "nr_cpus="
#define INITRD_WORD  " initrd=initrd"

STATIC BLOB  mInitrd;

STATIC EFI_STATUS EFIAPI
LoadInitrd (EFI_LOAD_FILE2_PROTOCOL *This, EFI_DEVICE_PATH_PROTOCOL *Path, BOOLEAN Policy, UINTN *Size, VOID *Buffer)
{
  BOOLEAN  Fits = (Buffer != NULL) && (*Size >= mInitrd.Size);

  *Size = mInitrd.Size;
  if (!Fits) {
    return EFI_BUFFER_TOO_SMALL;
  }

  CopyMem (Buffer, mInitrd.Data, mInitrd.Size);
  return EFI_SUCCESS;
}

// Linux's EFI stub asks the device with this path for its initrd.
STATIC VOID
OfferInitrd (VOID)
{
  STATIC EFI_LOAD_FILE2_PROTOCOL  Loader = { LoadInitrd };
  STATIC struct {
    VENDOR_DEVICE_PATH          Vendor;
    EFI_DEVICE_PATH_PROTOCOL    End;
  } Path = {
    { { MEDIA_DEVICE_PATH, MEDIA_VENDOR_DP, { sizeof (Path.Vendor) } }, LINUX_EFI_INITRD_MEDIA_GUID },
    { END_DEVICE_PATH_TYPE, END_ENTIRE_DEVICE_PATH_SUBTYPE, { sizeof (Path.End) } },
  };
  EFI_HANDLE  Handle = NULL;

  EFI_STATUS  Status = gBS->InstallMultipleProtocolInterfaces (
    &Handle, &gEfiDevicePathProtocolGuid, &Path, &gEfiLoadFile2ProtocolGuid, &Loader, NULL);
  if (EFI_ERROR (Status)) {
    Refuse ("the initrd cannot be handed on");
  }
}

// In the form that stock OVMF gives it, which is what PCR 9 is predicted from.
STATIC VOID
SetCommandLine (EFI_HANDLE Kernel, CONST CHAR8 *Line)
{
  CONST CHAR8                *Ending  = (mInitrd.Size > 0) ? INITRD_WORD : "";
  UINTN                      Length   = AsciiStrLen (Line) + AsciiStrLen (Ending);
  UINTN                      Size     = (Length + 1) * sizeof (CHAR16);
  CHAR16                     *Options = AllocatePool (Size);
  EFI_LOADED_IMAGE_PROTOCOL  *Image;

  if ((Options == NULL) || EFI_ERROR (gBS->HandleProtocol (Kernel, &gEfiLoadedImageProtocolGuid, (VOID **)&Image))) {
    Refuse ("the command line cannot be handed on");
  }

  if (Length > 0) {
    UnicodeSPrintAsciiFormat (Options, Size, "%a%a", Line, Ending);
    Image->LoadOptions     = Options;
    Image->LoadOptionsSize = (UINT32)Size;
  }
}

STATIC EFI_HANDLE
LoadKernel (VOID)
{
  BLOB        File   = FetchKernel ();
  EFI_HANDLE  Kernel = NULL;
  EFI_STATUS  Status = gBS->LoadImage (FALSE, gImageHandle, NULL, File.Data, File.Size, &Kernel);

  if (Status == EFI_ACCESS_DENIED) {
    Refuse ("the kernel does not match its hash, or is not an EFI program");
  }

  if (EFI_ERROR (Status)) {
    Refuse ("the kernel is not an EFI program, or does not fit in memory");
  }

  FreePool (File.Data);
  return Kernel;
}

// The host says how many vCPUs there are, so the measured command line must say how many there should be.
STATIC UINTN
ExpectedVcpus (CONST CHAR8 *Line)
{
  CONST CHAR8  *Word = AsciiStrStr (Line, VCPUS_WORD);

  return (Word == NULL) ? 1 : AsciiStrDecimalToUintn (Word + AsciiStrLen (VCPUS_WORD));
}

STATIC VOID EFIAPI
Boot (EFI_BDS_ARCH_PROTOCOL *This)
{
  CheckHypervisor ();
  KeepFirmwareMemory ();

  CONST CHAR8  *Line = FetchCommandLine ().Data;
  InstallAcpiTables (ExpectedVcpus (Line));
  EfiEventGroupSignal (&gEfiEndOfDxeEventGroupGuid);

  mInitrd = FetchInitrd ();
  if (mInitrd.Size > 0) {
    OfferInitrd ();
  }

  // PCR 4 is predicted from this order: the kernel is loaded, and then the firmware is ready to boot.
  EFI_HANDLE  Kernel = LoadKernel ();
  SetCommandLine (Kernel, Line);
  EfiSignalEventReadyToBoot ();
  gBS->StartImage (Kernel, NULL, NULL);
  Refuse ("the kernel gave up; it may need more memory");
}

EFI_STATUS EFIAPI
InstallBoot (EFI_HANDLE ImageHandle, EFI_SYSTEM_TABLE *SystemTable)
{
  STATIC EFI_BDS_ARCH_PROTOCOL  Protocol = { Boot };

  return gBS->InstallMultipleProtocolInterfaces (&ImageHandle, &gEfiBdsArchProtocolGuid, &Protocol, NULL);
}
