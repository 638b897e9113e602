//! `portcullis mcp`: one sandbox as MCP tools, on the standard streams. No tool widens what it may do.
//!
//! A sandbox that has ended is not replaced. Its code could otherwise end it, and so shed a quarantine or a budget.

mod text;
mod tools;

use std::sync::Arc;

use portcullis_api::SessionId;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::{RequestContext, ServerInitializeError};
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};

use crate::interpreter::{Failure, Interpreter};
use tools::Tools;

struct Server {
    /// What `portcullis prompt` says of the sandbox.
    rules: String,
    tools: Tools,
}

pub fn serve_mcp(id: Option<SessionId>, rules: String) -> anyhow::Result<()> {
    crate::block_on(async {
        let tools = Tools::new(Interpreter::start(id).await?);
        let server = Arc::new(Server { rules, tools });
        let served = match server.clone().serve((tokio::io::stdin(), tokio::io::stdout())).await {
            Ok(running) => running.waiting().await.map(drop).map_err(Into::into),
            Err(ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => Err(error.into()),
        };
        server.tools.interpreter.close().await;
        served
    })
}

impl ServerHandler for Server {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("portcullis", env!("CARGO_PKG_VERSION")))
            .with_instructions(&self.rules)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(tools::list(&self.rules)))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let arguments = request.arguments.unwrap_or_default().into();
        let message = match self.tools.call(&request.name, arguments, context.ct).await {
            Ok(Some(result)) => return Ok(result.into()),
            Ok(None) => return Err(ErrorData::invalid_params("there is no such tool", None)),
            Err(ended @ Failure::Ended(_)) => {
                format!("{ended}\nFor a new sandbox, the user has to restart this MCP server.")
            }
            Err(failure) => failure.to_string(),
        };
        Ok(CallToolResult::error(vec![ContentBlock::text(message)]).into())
    }
}
