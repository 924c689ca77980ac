//! The plugin's executable.

fn main() -> std::process::ExitCode {
    kubectl_sparkquota::main()
}
