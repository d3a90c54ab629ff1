#!/bin/bash
cat > /usr/local/bin/total <<'END'
#!/bin/sh
awk '{sum += $1} END {print sum}' /app/numbers.txt
END
chmod +x /usr/local/bin/total
