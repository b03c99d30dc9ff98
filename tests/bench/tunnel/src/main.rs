//! The backend's side of tests/bench/daemon.py, in Rust so that it isn't what gets measured.
//!
//! `broker-bench [PEM]` prints its port, greets one daemon with the servers on its first line of input,
//! and then runs one [`load::Job`] for each further line and prints the outcome. `broker-bench serve` is
//! a server that sends a progress notification before each echo.

mod load;

use std::io::{BufRead, Write};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use broker_dial::Stream;
use broker_schema::{Control, PROTOCOL_VERSION};
use futures_util::{SinkExt, StreamExt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::net::TcpListener;
use tokio_tungstenite::tungstenite::protocol::WebSocketConfig;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let argument = std::env::args().nth(1);
    if argument.as_deref() == Some("serve") {
        return serve();
    }
    let mut orders = std::io::stdin().lines();
    let servers: Vec<_> = serde_json::from_str(&orders.next().context("no servers")??)?;
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?.port());

    let config = WebSocketConfig::default().max_frame_size(None);
    let mut socket = tokio_tungstenite::accept_async_with_config(
        accept(listener, argument).await?,
        Some(config),
    )
    .await?;
    socket.next().await.context("no hello")??;
    let mut starting = servers.len();
    socket
        .send(
            Control::ServerHello {
                protocol_version: PROTOCOL_VERSION,
                servers,
                extensions: Default::default(),
                link: None,
                known_servers: None,
            }
            .to_json()
            .into(),
        )
        .await?;
    while starting > 0 {
        if let Control::ServerSpawnResult { ok, error, .. } =
            serde_json::from_str(socket.next().await.context("closed")??.to_text()?)?
        {
            ensure!(ok, "{error:?}");
            starting -= 1;
        }
    }
    println!("true");

    let (mut sink, mut stream) = socket.split();
    for order in orders {
        println!(
            "{}",
            load::run(
                &serde_json::from_str::<Vec<_>>(&order?)?,
                &mut sink,
                &mut stream
            )
            .await?
        );
    }
    Ok(())
}

async fn accept(listener: TcpListener, pem: Option<String>) -> Result<Box<dyn Stream>> {
    let (socket, _) = listener.accept().await?;
    socket.set_nodelay(true)?;
    let Some(pem) = pem else {
        return Ok(Box::new(socket));
    };
    let config = rustls::ServerConfig::builder_with_provider(broker_dial::crypto())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(
            vec![CertificateDer::from_pem_file(&pem)?],
            PrivateKeyDer::from_pem_file(&pem)?,
        )?;
    Ok(Box::new(
        tokio_rustls::TlsAcceptor::from(Arc::new(config))
            .accept(socket)
            .await?,
    ))
}

fn serve() -> Result<()> {
    let mut output = std::io::stdout().lock();
    for line in std::io::stdin().lock().lines() {
        writeln!(
            output,
            r#"{{"jsonrpc":"2.0","method":"notifications/progress"}}"#
        )?;
        std::thread::sleep(Duration::from_micros(500));
        writeln!(output, "{}", line?)?;
    }
    Ok(())
}
