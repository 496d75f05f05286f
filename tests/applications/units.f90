! Each kind of Fortran unit, written and read back.
program units
  implicit none
  integer :: unit, i, row(3), bytes
  real(8) :: field(40000)
  character(8) :: word
  logical :: there

  open(newunit=unit, file='log.txt', status='new')
  write(unit, '(i4)') (i, i = 1, 5)
  backspace unit
  backspace unit
  endfile unit
  close(unit)
  open(newunit=unit, file='log.txt', position='append')
  write(unit, '(a)') 'appended'
  rewind unit
  read(unit, *) row, word
  print '(3i2, 1x, a)', row, word
  close(unit)

  open(newunit=unit, file='restart.bin', form='unformatted', status='replace', asynchronous='yes')
  field = [(i, i = 1, size(field))]
  write(unit, asynchronous='yes') field
  wait(unit)
  write(unit) -field
  backspace unit
  read(unit) field
  print '(f12.0)', sum(field)
  close(unit)

  open(newunit=unit, file='records.bin', access='direct', recl=12)
  do i = 900, 1, -7
    write(unit, rec=i) i, 2 * i, 3 * i
  end do
  read(unit, rec=452) row
  close(unit)
  open(newunit=unit, file='records.bin', access='stream', action='read')
  read(unit, pos=451 * 12 + 5) i
  inquire(file='records.bin', size=bytes)
  print '(5i6)', row, i, bytes
  close(unit)

  open(newunit=unit, status='scratch')
  write(unit, *) 'scratch'
  rewind unit
  read(unit, *) word
  close(unit)
  open(newunit=unit, file='doomed')
  close(unit, status='delete')
  inquire(file='doomed', exist=there)
  print '(a, l2)', word, there
end program
