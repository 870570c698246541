//! Length-prefixed frames.

use anyhow::{Context, Result, bail};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

use crate::limits;

pub async fn read_length(input: &mut (impl AsyncRead + Unpin), most: usize) -> Result<usize> {
    let mut bytes = [input.read_u8().await?, 0, 0, 0];
    read_rest(input, &mut bytes[1..]).await?;
    let length = u32::from_be_bytes(bytes);
    match bytes {
        _ if length as usize <= most => Ok(length as usize),
        [0x16, 0x03, ..] => bail!("the client speaks TLS, and the gateway has no certificate"),
        _ => bail!("a request claims {length} bytes; the limit is {most}"),
    }
}

pub async fn read_body(input: &mut (impl AsyncRead + Unpin), length: usize) -> Result<Vec<u8>> {
    let mut body = vec![0; length];
    read_rest(input, &mut body).await.map(|()| body)
}

async fn read_rest(input: &mut (impl AsyncRead + Unpin), rest: &mut [u8]) -> Result<()> {
    timeout(limits::TRANSFER, input.read_exact(rest)).await.context("a request took too long to arrive")??;
    Ok(())
}

pub async fn write(output: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> Result<()> {
    let writing = async {
        output.write_all(frame).await?;
        output.flush().await
    };
    Ok(timeout(limits::TRANSFER, writing).await.context("the client is not reading its responses")??)
}
