// The guest's ACPI tables. They describe QEMU's q35 machine from constants, and hold no code.
//
// Linux acts on a table even with its interpreter off: a MADT wake-up entry, for one, names an address to write to.
// So no table comes from the host, and only the vCPUs' APIC ids vary.

#include "Boot.h"

#include <Guid/Acpi.h>
#include <IndustryStandard/Acpi.h>
#include <IndustryStandard/HighPrecisionEventTimerTable.h>
#include <IndustryStandard/Q35MchIch9.h>
#include <OvmfPlatforms.h>
#include <Protocol/MpService.h>

#define OEM_ID  "STRONG"

// The id 255 means every processor.
#define MAX_APIC_ID  254
#define SCI_IRQ      9

#define LOCAL_APIC_ADDRESS  0xFEE00000
#define IO_APIC_ADDRESS     0xFEC00000
#define HPET_ADDRESS        0xFED00000
#define HPET_ID             0x8086A201

#define ACTIVE_HIGH_LEVEL_TRIGGERED  0xD
#define EVERY_PROCESSOR              0xFF

#pragma pack (1)
typedef struct {
  EFI_ACPI_2_0_MULTIPLE_APIC_DESCRIPTION_TABLE_HEADER    Head;
  EFI_ACPI_2_0_IO_APIC_STRUCTURE                         IoApic;
  EFI_ACPI_2_0_INTERRUPT_SOURCE_OVERRIDE_STRUCTURE       Timer;
  EFI_ACPI_2_0_INTERRUPT_SOURCE_OVERRIDE_STRUCTURE       Sci;
  EFI_ACPI_2_0_LOCAL_APIC_NMI_STRUCTURE                  Nmi;
  EFI_ACPI_2_0_PROCESSOR_LOCAL_APIC_STRUCTURE            Vcpus[MAX_APIC_ID + 1];
} MADT;

typedef struct {
  EFI_ACPI_DESCRIPTION_HEADER    Header;
  UINT64                         Fadt;
  UINT64                         Hpet;
  UINT64                         Madt;
} XSDT;

typedef struct {
  EFI_ACPI_2_0_ROOT_SYSTEM_DESCRIPTION_POINTER        Rsdp;
  XSDT                                                Xsdt;
  EFI_ACPI_DESCRIPTION_HEADER                         Dsdt;
  EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE           Fadt;
  EFI_ACPI_HIGH_PRECISION_EVENT_TIMER_TABLE_HEADER    Hpet;
  MADT                                                Madt;
} TABLES;
#pragma pack ()

// Completes a table whose body is written, and returns its address.
STATIC UINT64
Seal (EFI_ACPI_DESCRIPTION_HEADER *Header, CONST CHAR8 *Signature, UINT8 Revision, UINTN Length)
{
  CopyMem (&Header->Signature, Signature, sizeof (Header->Signature));
  CopyMem (Header->OemId, OEM_ID, sizeof (Header->OemId));
  Header->Revision = Revision;
  Header->Length   = (UINT32)Length;
  Header->Checksum = CalculateCheckSum8 ((UINT8 *)Header, Length);
  return (UINTN)Header;
}

// Returns how many there are.
STATIC UINTN
ListVcpus (MADT *Madt, UINTN Expected)
{
  EFI_MP_SERVICES_PROTOCOL   *Mp;
  EFI_PROCESSOR_INFORMATION  Info;
  UINTN                      Count;
  UINTN                      Enabled;

  if (EFI_ERROR (gBS->LocateProtocol (&gEfiMpServiceProtocolGuid, NULL, (VOID **)&Mp)) ||
      EFI_ERROR (Mp->GetNumberOfProcessors (Mp, &Count, &Enabled)))
  {
    Refuse ("the vCPUs cannot be counted");
  }

  // A vCPU that was held back could be started later, at an address that by then holds the kernel's data.
  if (Count < Expected) {
    Refuse ("fewer vCPUs have started than the command line's nr_cpus");
  }

  for (UINTN Index = 0; Index < Count; Index++) {
    if ((Index > MAX_APIC_ID) || EFI_ERROR (Mp->GetProcessorInfo (Mp, Index, &Info)) || (Info.ProcessorId > MAX_APIC_ID)) {
      Refuse ("a vCPU's APIC id is over 254");
    }

    Madt->Vcpus[Index] = (EFI_ACPI_2_0_PROCESSOR_LOCAL_APIC_STRUCTURE) {
      .Type            = EFI_ACPI_2_0_PROCESSOR_LOCAL_APIC,
      .Length          = sizeof (Madt->Vcpus[0]),
      .AcpiProcessorId = (UINT8)Index,
      .ApicId          = (UINT8)Info.ProcessorId,
      .Flags           = EFI_ACPI_2_0_LOCAL_APIC_ENABLED,
    };
  }

  return Count;
}

STATIC EFI_ACPI_2_0_INTERRUPT_SOURCE_OVERRIDE_STRUCTURE
Override (UINT8 Irq, UINT32 Pin, UINT16 Flags)
{
  return (EFI_ACPI_2_0_INTERRUPT_SOURCE_OVERRIDE_STRUCTURE) {
    .Type                  = EFI_ACPI_2_0_INTERRUPT_SOURCE_OVERRIDE,
    .Length                = sizeof (EFI_ACPI_2_0_INTERRUPT_SOURCE_OVERRIDE_STRUCTURE),
    .Source                = Irq,
    .GlobalSystemInterrupt = Pin,
    .Flags                 = Flags,
  };
}

STATIC UINT64
WriteMadt (MADT *Madt, UINTN ExpectedVcpus)
{
  UINTN  Count = ListVcpus (Madt, ExpectedVcpus);

  Madt->Head.LocalApicAddress = LOCAL_APIC_ADDRESS;
  Madt->Head.Flags            = EFI_ACPI_2_0_PCAT_COMPAT;

  Madt->IoApic.Type          = EFI_ACPI_2_0_IO_APIC;
  Madt->IoApic.Length        = sizeof (Madt->IoApic);
  Madt->IoApic.IoApicAddress = IO_APIC_ADDRESS;

  Madt->Timer = Override (0, 2, 0);
  Madt->Sci   = Override (SCI_IRQ, SCI_IRQ, ACTIVE_HIGH_LEVEL_TRIGGERED);

  Madt->Nmi.Type            = EFI_ACPI_2_0_LOCAL_APIC_NMI;
  Madt->Nmi.Length          = sizeof (Madt->Nmi);
  Madt->Nmi.AcpiProcessorId = EVERY_PROCESSOR;
  Madt->Nmi.LocalApicLint   = 1;

  return Seal (&Madt->Head.Header, "APIC", 1, OFFSET_OF (MADT, Vcpus) + Count * sizeof (Madt->Vcpus[0]));
}

// Linux calibrates its clocks against the power management timer that this names, or against the HPET.
STATIC UINT64
WriteFadt (EFI_ACPI_2_0_FIXED_ACPI_DESCRIPTION_TABLE *Fadt, UINT64 Dsdt)
{
  Fadt->XDsdt      = Dsdt;
  Fadt->SciInt     = SCI_IRQ;
  Fadt->Pm1aEvtBlk = ICH9_PMBASE_VALUE;
  Fadt->Pm1EvtLen  = 4;
  Fadt->Pm1aCntBlk = ICH9_PMBASE_VALUE + 4;
  Fadt->Pm1CntLen  = 2;
  Fadt->PmTmrBlk   = ICH9_PMBASE_VALUE + ACPI_TIMER_OFFSET;
  Fadt->PmTmrLen   = 4;
  Fadt->Flags      = EFI_ACPI_2_0_WBINVD | EFI_ACPI_2_0_PROC_C1 | EFI_ACPI_2_0_SLP_BUTTON;
  return Seal (&Fadt->Header, "FACP", 3, sizeof (*Fadt));
}

STATIC UINT64
WriteHpet (EFI_ACPI_HIGH_PRECISION_EVENT_TIMER_TABLE_HEADER *Hpet)
{
  Hpet->EventTimerBlockId             = HPET_ID;
  Hpet->BaseAddressLower32Bit.Address = HPET_ADDRESS;
  return Seal (&Hpet->Header, "HPET", 1, sizeof (*Hpet));
}

STATIC VOID
WriteRsdp (EFI_ACPI_2_0_ROOT_SYSTEM_DESCRIPTION_POINTER *Rsdp, UINT64 Xsdt)
{
  CopyMem (Rsdp->OemId, OEM_ID, sizeof (Rsdp->OemId));
  Rsdp->Signature        = EFI_ACPI_2_0_ROOT_SYSTEM_DESCRIPTION_POINTER_SIGNATURE;
  Rsdp->Revision         = EFI_ACPI_2_0_ROOT_SYSTEM_DESCRIPTION_POINTER_REVISION;
  Rsdp->Length           = sizeof (*Rsdp);
  Rsdp->XsdtAddress      = Xsdt;
  Rsdp->Checksum         = CalculateCheckSum8 ((UINT8 *)Rsdp, sizeof (EFI_ACPI_1_0_ROOT_SYSTEM_DESCRIPTION_POINTER));
  Rsdp->ExtendedChecksum = CalculateCheckSum8 ((UINT8 *)Rsdp, sizeof (*Rsdp));
}

VOID
InstallAcpiTables (UINTN ExpectedVcpus)
{
  TABLES  *Tables;

  if (EFI_ERROR (gBS->AllocatePool (EfiACPIReclaimMemory, sizeof (*Tables), (VOID **)&Tables))) {
    Refuse ("the ACPI tables do not fit in memory");
  }

  ZeroMem (Tables, sizeof (*Tables));
  Tables->Xsdt.Fadt = WriteFadt (&Tables->Fadt, Seal (&Tables->Dsdt, "DSDT", 2, sizeof (Tables->Dsdt)));
  Tables->Xsdt.Hpet = WriteHpet (&Tables->Hpet);
  Tables->Xsdt.Madt = WriteMadt (&Tables->Madt, ExpectedVcpus);
  WriteRsdp (&Tables->Rsdp, Seal (&Tables->Xsdt.Header, "XSDT", 1, sizeof (Tables->Xsdt)));

  // Without them Linux would search memory that the host controls for others.
  if (EFI_ERROR (gBS->InstallConfigurationTable (&gEfiAcpi20TableGuid, &Tables->Rsdp))) {
    Refuse ("the ACPI tables cannot be handed on");
  }
}
