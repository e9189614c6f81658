# An archive of the classes that javac loads for an ordinary program.
cat >/tmp/Main.java <<'JAVA'
import java.io.*;
import java.util.*;
import java.util.stream.*;

public class Main {
    enum Side { LEFT, RIGHT }

    static <T extends Comparable<T>> T least(List<T> items) { return Collections.min(items); }

    public static void main(String[] args) throws IOException {
        try (BufferedReader in = new BufferedReader(new InputStreamReader(System.in))) {
            Map<String, int[]> seen = new HashMap<>();
            for (String word : in.readLine().split(" ")) seen.computeIfAbsent(word, key -> new int[1])[0]++;
            switch (Side.valueOf(args[0])) { case LEFT: break; default: assert seen.isEmpty(); }
            System.out.println("least: " + least(seen.keySet().stream().map(String::length).collect(Collectors.toList())));
        }
    }
}
JAVA
javac -J-XX:+UseSerialGC -J-XX:TieredStopAtLevel=1 -J-XX:ArchiveClassesAtExit=javac.jsa -encoding UTF-8 -d /tmp/classes /tmp/Main.java
test -s javac.jsa
