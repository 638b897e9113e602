clusterIP: 10.96.0.88
podNetworks: [10.244.0.0/16]
vault:
  address: https://vault.yourcompany.com:8200
alerts:
  url: https://soc.yourcompany.com/hooks/portcullis

namespaces:
  agents: [research]

policies:
  research: |
    [[allow]]
    host = "api.openai.com"

    [[grant]]
    credential = "billing"
    scopes = ["invoices:read"]

    [quarantine]
    after_denials = 20

extraConfig: |
  [credentials.billing]
  kind = "jwt"
  audience = "https://api.yourcompany.com"
  claims = ["namespace", "service_account"]
