/* Stands for the vendor's library that a program was built with. */
int ncclGetVersion(int *version) {
  *version = 1;
  return 0;
}
