fn main() -> std::process::ExitCode {
    nmt_trace::cli::main()
}
