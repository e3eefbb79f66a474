// Stands in for Arm Performance Libraries, which MXNet's wheel for Arm links but does not bring.
// It uses only these standard routines of BLAS and LAPACK, and scipy-openblas32 has each under a prefix.
.macro forward name
  .globl \name
  .type \name, %function
  \name: b scipy_\name
.endm

.irp real, s, d
  .irp routine, geev, gelqf, gesdd, gesv, gesvd, getrf, getri, orglq, potrf, potri, syevd
    forward LAPACKE_\real\routine
  .endr
  .irp routine, dot, gemm, ger, syrk, trmm, trsm
    forward cblas_\real\routine
  .endr
  .irp routine, gels_, geqrf_, gesdd_, gesv_, getrf_, posv_, potrf_
    forward \real\routine
  .endr
.endr
.irp routine, saxpy, cgemm, zgemm
  forward cblas_\routine
.endr

.section .note.GNU-stack, "", %progbits
