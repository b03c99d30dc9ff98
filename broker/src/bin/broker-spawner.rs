#[expect(unsafe_code)]
fn main() -> std::process::ExitCode {
    // SAFETY: the program has opened nothing yet.
    unsafe { broker_sandbox::sys::close_inherited() };
    broker_spawner::main()
}
