// The one way in which the firmware turns a boot down.

#pragma once

#include <Library/BaseLib.h>
#include <Library/IoLib.h>

#define SERIAL_DATA    0x3F8
#define SERIAL_STATUS  0x3FD
#define SERIAL_READY   BIT5
#define RESET_CONTROL  0xCF9
#define HARD_RESET     (BIT1 | BIT2)

STATIC inline VOID
WriteToSerialPort (CONST CHAR8 *Text)
{
  for ( ; *Text != '\0'; Text++) {
    while ((IoRead8 (SERIAL_STATUS) & SERIAL_READY) == 0) {
    }

    IoWrite8 (SERIAL_DATA, *Text);
  }
}

// Gives the reason and resets the machine, which ends QEMU. A host that ignores the reset gets no further.
STATIC inline VOID NORETURN
Refuse (CONST CHAR8 *Reason)
{
  WriteToSerialPort ("the firmware refuses to boot: ");
  WriteToSerialPort (Reason);
  WriteToSerialPort ("\r\n");
  IoWrite8 (RESET_CONTROL, HARD_RESET);
  for ( ; ;) {
    CpuDeadLoop ();
  }
}
