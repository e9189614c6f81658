# A precompiled bits/stdc++.h, with the options of the built-in table.
mkdir bits
echo '#include <bits/stdc++.h>' >/tmp/all.h
g++ -O2 -pipe -std=gnu++17 -x c++-header -o bits/stdc++.h.gch /tmp/all.h
# GCC looks here for the header itself when it is included again.
echo '#include_next <bits/stdc++.h>' >bits/stdc++.h
