package main

// workload is a kind of program, which doubles the number that it reads.
type workload struct {
	name, language string
	// code takes a number that makes each program differ from all before it.
	code string
	// file, compile and run are the shell's, and are what people would type.
	file, compile, run string
	cases              int
	// apart sends each case as a job of its own.
	apart bool
	// programs is how many a round runs, in multiples of the concurrency.
	programs int
	// target is the least ratio to the shell.
	target float64
}

var (
	cpp = workload{
		language: "cpp", file: "main.cpp", compile: "g++ -O2 -std=gnu++17 -o main main.cpp", run: "./main",
		code: "#include <bits/stdc++.h>\nusing namespace std;\n" +
			"int main() { vector<long> v(2); cin >> v[0]; v[1] = %d; sort(v.begin(), v.end()); cout << 2 * v[0] << endl; }\n",
	}
	golang = workload{
		language: "go", file: "main.go", compile: "go build -o main main.go", run: "./main",
		code: "package main\nimport \"fmt\"\nfunc main() { var n int; fmt.Scan(&n); fmt.Println(2 * n %% %d) }\n",
	}
	java = workload{
		language: "java", file: "Main.java", compile: "javac Main.java", run: "java Main",
		code: "import java.util.*;\npublic class Main { public static void main(String[] a) {\n" +
			"  System.out.println(\"\" + 2 * new Scanner(System.in).nextLong() %% %dL); } }\n",
	}
	rust = workload{
		language: "rust", file: "main.rs", compile: "rustc -O main.rs", run: "./main",
		code: "fn main() { let mut s = String::new(); std::io::stdin().read_line(&mut s).unwrap();\n" +
			"  println!(\"{}\", 2 * s.trim().parse::<i64>().unwrap() %% %d); }\n",
	}
	javascript = workload{
		language: "javascript", file: "main.js", compile: "true", run: "node main.js",
		code: "console.log(2 * require('fs').readFileSync(0, 'utf8') %% %d);\n",
	}
)

func (w workload) as(name string, programs, cases int, apart bool, target float64) workload {
	w.name, w.programs, w.cases, w.apart, w.target = name, programs, cases, apart, target
	return w
}

var workloads = []workload{
	cpp.as("C++ with `bits/stdc++.h`, 20 cases", 4, 20, false, 2.2),
	cpp.as("C++, each program as 20 jobs of one case", 4, 20, true, 1.2),
	golang.as("Go with `fmt`, 20 cases", 6, 20, false, 1.2),
	golang.as("Go, 1,000 cases", 1, 1000, false, 0.7),
	java.as("Java, 20 cases", 1, 20, false, 0.95),
	rust.as("Rust, 20 cases", 4, 20, false, 0.95),
	javascript.as("JavaScript, 20 cases", 1, 20, false, 0.95),
}
