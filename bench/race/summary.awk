# Reads targets.tsv, then a file of rows for each rival. A case counts against the rival that did best in it.
function verdict(name, bytes, speedup,    least) {
  least = target[name, bytes] != "" ? target[name, bytes] : target[name, "*"]
  if (least == "") least = target["*", "*"]
  return least == "" ? "" : sprintf("%7.2f%s", least, speedup < least + 0 ? " missed" : "")
}

FILENAME ~ /targets\.tsv$/ {
  if ($1 == suite) target[$2, $3] = $4
  next
}

NF == 5 && $2 ~ /^[0-9]+$/ {
  key = sprintf("%-14s %9d", $1, $2)
  if (!(key in best)) order[++cases] = key
  else if ($5 >= best[key]) next
  best[key] = $5
  row[key] = sprintf("%-9s %10.3f %10.3f %7.2f %s", FILENAME, $3, $4, $5, verdict($1, $2, $5))
}

END {
  if (!cases) exit 1
  printf "%-14s %9s %-9s %10s %10s %7s %7s\n", "case", "bytes", "rival", "rival_us", "tutti_us", "speedup", "target"
  for (i = 1; i <= cases; i++) {
    print order[i], row[order[i]]
    logs += log(best[order[i]])
  }
  mean = exp(logs / cases)
  if (target["geomean", "*"] != "") printf "%-56s %7.2f %s\n", "geomean", mean, verdict("geomean", "*", mean)
}
