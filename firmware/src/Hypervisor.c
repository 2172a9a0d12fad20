// Linux believes the hypervisor's name in CPUID, which the host writes. Told that it is Hyper-V, it calls into a page that
// the hypervisor fills, and takes the host's word for which memory is private. Under SNP the names cannot change after launch.

#include "Boot.h"

#define FIRST_LEAF  0x40000000
#define LAST_LEAF   0x4000FF00
#define LEAF_STEP   0x100

STATIC BOOLEAN
IsNamed (UINT32 Leaf, CONST CHAR8 *Name)
{
  UINT32  Words[3];

  AsmCpuid (Leaf, NULL, &Words[0], &Words[1], &Words[2]);
  return CompareMem (Words, Name, AsciiStrLen (Name)) == 0;
}

VOID
CheckHypervisor (VOID)
{
  BOOLEAN  IsQemu = IsNamed (FIRST_LEAF, "KVMKVMKVM") || IsNamed (FIRST_LEAF, "TCGTCGTCGTCG");

  // Linux looks for these three in the later leaves too.
  for (UINT32 Leaf = FIRST_LEAF + LEAF_STEP; Leaf <= LAST_LEAF; Leaf += LEAF_STEP) {
    if (IsNamed (Leaf, "XenVMM") || IsNamed (Leaf, "ACRN") || IsNamed (Leaf, "Jailhouse")) {
      IsQemu = FALSE;
    }
  }

  if (!IsQemu) {
    Refuse ("the hypervisor is neither KVM nor QEMU's emulator");
  }
}
