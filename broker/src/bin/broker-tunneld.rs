fn main() -> std::process::ExitCode {
    broker_tunneld::main()
}
