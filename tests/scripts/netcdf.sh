# shellcheck shell=bash
cat >ocean.cdl <<END
netcdf ocean {
dimensions: time = UNLIMITED; depth = 1000;
variables: int salt(time, depth); salt:units = "ppm";
data: salt = $(seq -s , 50000);
}
END
for kind in nc3 nc6 nc5 nc4; do
  ncgen -k "$kind" -o first.nc ocean.cdl
  nccopy -k nc4 -d 1 -c time/5 first.nc packed.nc
  nccopy -k nc3 packed.nc "$kind.nc"
  ncdump -k first.nc
  ncdump "$kind.nc" | tail -n 2
done
rm first.nc packed.nc
