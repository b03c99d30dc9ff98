fn main() -> std::process::ExitCode {
    broker_spawner::main()
}
